//! Runs the controllers in this process. They are clients like any other, but their requests skip sockets and TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http_body_util::Full;
use keelson_auth::authn::Signer;
use keelson_controllers::{Selection, Settings};
use keelson_model::user::{MASTERS, User};

use crate::Error;
use crate::api::{Api, Origin};

#[derive(clap::Args)]
#[command(next_help_heading = "Controllers")]
pub struct ControllerFlags {
    /// Run the controllers of `keelson up`, which are otherwise left to a controller manager
    #[arg(long, env = "KEELSON_CONTROLLERS", value_parser = clap::builder::FalseyValueParser::new())]
    keelson_controllers: bool,
    #[command(flatten)]
    selection: Selection,
    /// What they publish in each namespace as kube-root-ca.crt [default: the server's certificate]
    #[arg(long, value_name = "FILE")]
    root_ca_file: Option<PathBuf>,
}

impl ControllerFlags {
    /// `None` if they are not to run.
    pub fn settings(&self, cert_file: &Path, signing_key: Option<&Path>) -> Result<Option<Settings>, Error> {
        if !self.keelson_controllers {
            return Ok(None);
        }
        let file = self.root_ca_file.as_deref().unwrap_or(cert_file);
        // Only the certificates: the same file may hold the server's key.
        let certificates = keelson_api::tls::read_certificates(file).map_err(Error::new)?;
        let blocks: Vec<_> = certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
        let root_ca = pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
        let signer = signing_key.map(Signer::read).transpose().map_err(Error::new)?.map(
            |signer| -> keelson_controllers::Signer {
                Arc::new(move |claims| signer.sign(claims).ok_or_else(|| "a token cannot be signed".to_owned()))
            },
        );
        Ok(Some(Settings { selection: self.selection.clone(), root_ca, signer }))
    }
}

pub async fn run(api: Arc<Api>, settings: Settings) {
    let groups = vec![MASTERS.to_owned(), "system:authenticated".to_owned()];
    let user = Arc::new(User { name: "system:keelson:controllers".to_owned(), groups, ..User::default() });
    let origin = Arc::new(Origin::InProcess(user));
    let client = keelson_controllers::connect(move |request| {
        let api = Arc::clone(&api);
        let origin = Arc::clone(&origin);
        async move { api.handle(request.map(Full::new), &origin).await }
    });
    keelson_controllers::run(client, settings, std::future::pending()).await;
}
