//! The token webhook: a remote service that is sent a TokenReview. Its answers are cached, whether they accept or
//! refuse the token. Its failures are not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_model::ValueExt;
use keelson_model::user::User;
use keelson_net::outbound::{self, Client, KubeconfigError};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};

use super::jose::string_list;
use super::token_cache::{TokenCache, digest, new_token_cache};
use super::users::authenticated;
use super::{Audiences, Flags, TokenUser};

const DEFAULT_CACHE_TTL: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on all attempts together, including the wait for a permit.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(600)];
/// Calls are limited here because anyone can cause one, before flow control sees the request.
const MAX_CONCURRENT_CALLS: usize = 128;

pub(super) struct TokenWebhook {
    client: Client,
    url: String,
    api_version: String,
    cache_ttl: Duration,
    /// By a digest of the token and the requested audiences. Concurrent requests share a cell, and so one call.
    answers: TokenCache<Arc<OnceCell<Answer>>>,
    call_permits: Semaphore,
}

/// What the webhook said about a token.
enum Answer {
    Accepted(TokenUser),
    /// The webhook gave no reason, or accepted the token only for audiences that were not requested.
    Unknown,
    Refused {
        reason: String,
    },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the token webhook refused it: {0}")]
    Refused(String),
    #[error("the token webhook failed: {0}")]
    Call(#[from] outbound::Error),
    #[error("the token webhook failed: its answer is not a TokenReview")]
    MalformedAnswer,
    #[error("the token webhook did not answer in time")]
    Timeout,
}

impl TokenWebhook {
    /// Returns `None` if the flags name no webhook.
    pub fn new(flags: &Flags) -> Result<Option<Self>, KubeconfigError> {
        let Some(path) = &flags.authentication_token_webhook_config_file else {
            return Ok(None);
        };
        let (client, url) = Client::from_kubeconfig(path)?;
        let version = flags.authentication_token_webhook_version.as_deref().unwrap_or("v1beta1");
        Ok(Some(Self {
            client,
            url,
            api_version: format!("authentication.k8s.io/{version}"),
            cache_ttl: flags.authentication_token_webhook_cache_ttl.unwrap_or(DEFAULT_CACHE_TTL),
            answers: new_token_cache(),
            call_permits: Semaphore::new(MAX_CONCURRENT_CALLS),
        }))
    }

    /// Returns `None` if the webhook does not know the token.
    pub async fn authenticate(&self, token: &str, audiences: Audiences<'_>) -> Result<Option<TokenUser>, Refusal> {
        let key = digest([token].into_iter().chain(audiences.requested.iter().map(String::as_str)));
        let cell = match self.answers.get(&key) {
            Some(cell) => cell,
            None => self.answers.get_or_insert(&key, Arc::default(), self.cache_ttl),
        };
        let answer = timeout(TOTAL_TIMEOUT, cell.get_or_try_init(|| self.review(token, audiences))).await;
        match answer.map_err(|_| Refusal::Timeout)?? {
            Answer::Accepted(accepted) => Ok(Some(accepted.clone())),
            Answer::Unknown => Ok(None),
            Answer::Refused { reason } => Err(Refusal::Refused(reason.clone())),
        }
    }

    async fn review(&self, token: &str, audiences: Audiences<'_>) -> Result<Answer, Refusal> {
        let mut review = json!({"apiVersion": self.api_version, "kind": "TokenReview", "spec": {"token": token}});
        if !audiences.requested.is_empty() {
            review["spec"].set("audiences", audiences.requested);
        }
        let _permit = self.call_permits.acquire().await;
        let answer = self.post_with_retries(&review).await?;
        parse_status(&answer["status"], token, audiences).ok_or(Refusal::MalformedAnswer)
    }

    async fn post_with_retries(&self, review: &Value) -> Result<Value, outbound::Error> {
        for pause in RETRY_PAUSES {
            match self.client.post_json(&self.url, review, CALL_TIMEOUT).await {
                Err(error) if error.is_transient() => sleep(pause).await,
                outcome => return outcome,
            }
        }
        self.client.post_json(&self.url, review, CALL_TIMEOUT).await
    }
}

/// Reads a TokenReview's `status`. Returns `None` if it is malformed.
fn parse_status(status: &Value, token: &str, audiences: Audiences) -> Option<Answer> {
    if status["authenticated"] != true {
        return Some(match status["error"].text() {
            "" => Answer::Unknown,
            // The reason will be logged, so it is shortened and must not quote the token.
            reason => Answer::Refused { reason: format!("{:.300}", reason.replace(token, "(the token)")) },
        });
    }
    let user = parse_user(&status["user"])?;
    let token_audiences = string_list(&status["audiences"])?;
    Some(
        audiences
            .accept(authenticated(user), &token_audiences)
            .map_or(Answer::Unknown, Answer::Accepted),
    )
}

fn parse_user(info: &Value) -> Option<User> {
    let name = info["username"].text();
    if name.is_empty() {
        return None;
    }
    let mut extra = BTreeMap::new();
    for (key, values) in info["extra"].entries() {
        extra.insert(key.clone(), string_list(values)?);
    }
    let groups = string_list(&info["groups"])?;
    Some(User { name: name.to_owned(), uid: info["uid"].text().to_owned(), groups, extra })
}
