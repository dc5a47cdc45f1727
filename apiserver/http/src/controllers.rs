//! Runs the controllers in this process. They are clients like any other, but their requests skip sockets and TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http_body_util::Full;
use keelson_auth::authn::Signer;
use keelson_controllers::{Selection, Settings};
use keelson_model::user::{MASTERS, User};
use keelson_text::flags::GoStyle;

use crate::Error;
use crate::api::{Api, Origin};

#[derive(clap::Args)]
#[command(next_help_heading = "Controllers")]
pub struct ControllerFlags {
    /// Run the built-in controllers in this process, as `keelson up` does, instead of leaving them to a controller
    /// manager
    #[arg(long, env = "KEELSON_CONTROLLERS", value_parser = clap::builder::FalseyValueParser::new())]
    keelson_controllers: bool,
    #[command(flatten)]
    selection: Selection,
    /// The certificates that the built-in controllers publish in each namespace as kube-root-ca.crt [default: the
    /// server's certificate]
    #[arg(long, file())]
    root_ca_file: Option<PathBuf>,
}

impl ControllerFlags {
    /// Returns `None` if the controllers are not to run. `cert_file` is the server's own certificate.
    pub fn settings(&self, cert_file: &Path, signing_key: Option<&Path>) -> Result<Option<Settings>, Error> {
        if !self.keelson_controllers {
            return Ok(None);
        }
        let root_ca = read_certificates_as_pem(self.root_ca_file.as_deref().unwrap_or(cert_file))?;
        let signer = signing_key.map(read_token_signer).transpose()?;
        Ok(Some(Settings { selection: self.selection.clone(), root_ca, signer }))
    }
}

/// Encodes only the file's certificates again, because the same file may hold the server's private key.
fn read_certificates_as_pem(path: &Path) -> Result<String, Error> {
    let certificates = keelson_api::tls::read_certificates(path).map_err(Error::RootCa)?;
    let blocks: Vec<_> = certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    Ok(pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF)))
}

fn read_token_signer(key_file: &Path) -> Result<keelson_controllers::Signer, Error> {
    let signer = Signer::read(key_file).map_err(Error::Authentication)?;
    Ok(Arc::new(move |claims| signer.sign(claims)))
}

/// Runs the controllers as a member of `system:masters`, until the future is dropped.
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
