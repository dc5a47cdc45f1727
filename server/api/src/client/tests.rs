//! The client against scripted members on loopback.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tonic::Status;

use super::*;

/// What a scripted member does with one request.
enum Reply {
    Message(Vec<u8>),
    Refuse(Error),
    HangUp,
}

/// The requests that a member has received, each as its method's name, a space and its token.
type Seen = Arc<Mutex<Vec<String>>>;

/// Starts a member that gives each request the next of `replies`. Returns its address and what it receives.
async fn start_member(replies: impl IntoIterator<Item = Reply>) -> (String, Seen) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let seen = Seen::default();
    let mut replies = Vec::from_iter(replies).into_iter();
    let log = seen.clone();
    tokio::spawn(async move {
        loop {
            let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
            while let Some(Ok((mut request, mut respond))) = connection.accept().await {
                let token = request.headers().get("token").map_or("", |token| token.to_str().unwrap());
                log.lock().push(format!("{} {token}", request.uri().path().rsplit('/').next().unwrap()));
                tokio::select! {
                    _ = request.body_mut().data() => {}
                    _ = connection.accept() => {}
                }
                let mut body = Vec::new();
                let mut trailers = HeaderMap::new();
                let status = match replies.next().unwrap() {
                    Reply::HangUp => break,
                    Reply::Refuse(error) => error.into(),
                    Reply::Message(message) => {
                        body.extend(framing::prefix(framing::UNCOMPRESSED, message.len() as u32));
                        body.extend(message);
                        Status::ok("")
                    }
                };
                status.add_header(&mut trailers).unwrap();
                let mut stream = respond.send_response(http::Response::new(()), false).unwrap();
                stream.send_data(Bytes::from(body), false).unwrap();
                stream.send_trailers(trailers).unwrap();
            }
        }
    });
    (address, seen)
}

fn client(endpoints: &[&String]) -> Client {
    let endpoints = endpoints.iter().copied().cloned().collect();
    Client::new(Options { endpoints, dial_timeout: Duration::from_millis(300), ..Default::default() }).unwrap()
}

#[tokio::test]
async fn a_write_passes_over_members_that_never_got_it() {
    let directory = std::env::temp_dir().join("keelson-no-such-directory");
    let absent = format!("unix://{}/socket", directory.display());
    let frozen = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (live, seen) = start_member([Reply::Message(vec![])]).await;
    let client = client(&[&absent, &frozen.local_addr().unwrap().to_string(), &live]);
    assert_eq!(client.call(&methods::PUT, Default::default()).await, Ok(Default::default()));
    assert_eq!(*seen.lock(), ["Put "]);
}

#[tokio::test]
async fn after_being_sent_a_read_is_repeated_and_a_write_is_not() {
    for failure in [|| Reply::HangUp, || Reply::Refuse(Error::Timeout)] {
        let (first, first_saw) = start_member([failure(), Reply::Message(vec![])]).await;
        let (second, second_saw) = start_member([failure()]).await;
        let client = client(&[&first, &second]);
        assert_eq!(client.call(&methods::PUT, Default::default()).await.unwrap_err().code(), Code::Unavailable);
        assert_eq!(client.call(&methods::RANGE, Default::default()).await, Ok(Default::default()));
        assert_eq!(*first_saw.lock(), ["Put ", "Range "]);
        assert_eq!(*second_saw.lock(), ["Range "]);
    }
}

#[tokio::test]
async fn a_write_moves_on_from_a_learner_of_any_release() {
    for code in [Code::Unavailable, Code::FailedPrecondition] {
        let (learner, _) = start_member([Reply::Refuse(Error::NotForLearner.with_code(code))]).await;
        let (voter, voter_saw) = start_member([Reply::Message(vec![])]).await;
        assert_eq!(client(&[&learner, &voter]).call(&methods::PUT, Default::default()).await, Ok(Default::default()));
        assert_eq!(*voter_saw.lock(), ["Put "]);
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced() {
    let token =
        |token: &str| Reply::Message(pb::AuthenticateResponse { header: None, token: token.into() }.encode_to_vec());
    let (address, seen) =
        start_member([token("old"), Reply::Refuse(Error::InvalidToken), token("new"), Reply::Message(vec![])]).await;
    let credentials = Some(Credentials { name: "user".into(), password: "password".into() });
    let client = Client::new(Options { endpoints: vec![address], credentials, ..Default::default() }).unwrap();
    assert_eq!(client.call(&methods::PUT, Default::default()).await, Ok(Default::default()));
    assert_eq!(*seen.lock(), ["Authenticate ", "Put old", "Authenticate ", "Put new"]);
}

#[tokio::test]
async fn a_stream_opens_before_its_first_request_and_takes_large_responses() {
    let response = pb::SnapshotResponse { blob: vec![7; 9 << 20].into(), ..Default::default() };
    let (address, _) = start_member([Reply::Message(response.encode_to_vec())]).await;
    let (request, later) = oneshot::channel();
    let responses = client(&[&address]).stream(&methods::SNAPSHOT, later.map(Result::unwrap).into_stream()).await;
    request.send(pb::SnapshotRequest::default()).unwrap();
    assert!(responses.unwrap().collect::<Vec<_>>().await == [Ok(response)]);
}
