//! Asks a remote service about tokens. Its answers, yes or no, are remembered; its failures are not.

use std::sync::Arc;
use std::time::Duration;

use keelson_model::ValueExt;
use keelson_model::user::User;
use keelson_net::outbound::Client;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{sleep, timeout};

use crate::authn::jose::strings;
use crate::authn::memo::{Memo, digest};
use crate::authn::users::signed_in;
use crate::authn::{Audiences, Flags, Holder, Outcome};

const DEFAULT_CACHE_LIFE: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// For all attempts, and the wait for a turn.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(600)];
/// Anyone can cause a call, and does so before flow control.
const MAX_CALLS: usize = 128;

pub(crate) struct Webhook {
    client: Client,
    url: String,
    api_version: String,
    cache_life: Duration,
    /// Requests with one token share a cell, and so a call.
    answers: Memo<Arc<OnceCell<Outcome<Holder>>>>,
    turns: Semaphore,
}

impl Webhook {
    pub fn new(flags: &Flags) -> Result<Option<Self>, String> {
        let Some(path) = &flags.authentication_token_webhook_config_file else {
            return Ok(None);
        };
        let (client, url) = Client::from_kubeconfig(path).map_err(|error| error.to_string())?;
        let version = flags.authentication_token_webhook_version.as_deref().unwrap_or("v1beta1");
        Ok(Some(Self {
            client,
            url,
            api_version: format!("authentication.k8s.io/{version}"),
            cache_life: flags.authentication_token_webhook_cache_ttl.unwrap_or(DEFAULT_CACHE_LIFE),
            answers: Memo::new(),
            turns: Semaphore::new(MAX_CALLS),
        }))
    }

    pub async fn identify(&self, token: &str, audiences: Audiences<'_>) -> Outcome<Holder> {
        let key = digest([token].into_iter().chain(audiences.wanted.iter().map(String::as_str)));
        let cell = self
            .answers
            .get(&key)
            .unwrap_or_else(|| self.answers.keep(key, Arc::default(), self.cache_life));
        match timeout(TOTAL_TIMEOUT, cell.get_or_try_init(|| self.ask(token, audiences))).await {
            Ok(Ok(answer)) => answer.clone(),
            Ok(Err(error)) => Err(format!("the token webhook failed: {error}")),
            Err(_) => Err("the token webhook did not answer in time".into()),
        }
    }

    async fn ask(&self, token: &str, audiences: Audiences<'_>) -> Result<Outcome<Holder>, String> {
        let mut review = json!({"apiVersion": self.api_version, "kind": "TokenReview", "spec": {"token": token}});
        review["spec"].set("audiences", Some(audiences.wanted).filter(|wanted| !wanted.is_empty()));
        let _turn = self.turns.acquire().await;
        let mut pauses = RETRY_PAUSES.into_iter();
        let answer = loop {
            match (self.client.post_json(&self.url, &review, CALL_TIMEOUT).await, pauses.next()) {
                (Err(error), Some(pause)) if error.is_transient() => sleep(pause).await,
                (answer, _) => break answer.map_err(|error| error.to_string())?,
            }
        };
        interpret(&answer["status"], token, audiences).ok_or_else(|| "its answer is not a TokenReview".into())
    }
}

/// `None` if `status` is malformed.
fn interpret(status: &Value, token: &str, audiences: Audiences) -> Option<Outcome<Holder>> {
    if status["authenticated"] != true {
        return Some(match status["error"].text() {
            "" => Ok(None),
            why => Err(format!("the token webhook refused it: {:.300}", why.replace(token, "(the token)"))),
        });
    }
    let info = &status["user"];
    let extra = info["extra"].entries().map(|(key, values)| Some((key.clone(), strings(values)?)));
    let user = User {
        name: info["username"].as_str().filter(|name| !name.is_empty())?.to_owned(),
        uid: info["uid"].text().to_owned(),
        groups: strings(&info["groups"])?,
        extra: extra.collect::<Option<_>>()?,
    };
    let granted = strings(&status["audiences"])?;
    Some(Ok(audiences.holder(signed_in(user), &granted)))
}
