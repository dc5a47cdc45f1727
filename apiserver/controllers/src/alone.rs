//! The controllers as a program of their own: a kubeconfig, and leader election.

use std::net::IpAddr;
use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::api::with_causes;
use crate::election::{self, Candidate};
use crate::{Client, Selection, Settings, Signer, transport};

#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// The API server's address, and the credentials to use
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The certificates to publish as kube-root-ca.crt [default: those that the kubeconfig trusts]
    #[arg(long, value_name = "FILE")]
    root_ca_file: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    election: election::Flags,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {flag}: {cause}")]
    File { flag: &'static str, cause: String },
    #[error("{0}")]
    Flags(&'static str),
    #[error("lost the lease, and stopped so that two leaders never act at once")]
    LeaseLost,
}

/// Runs until `stop` completes or the Lease is lost.
pub async fn run_alone(flags: Flags, signer: Option<Signer>, stop: impl Future<Output = ()>) -> Result<(), Error> {
    flags.election.check().map_err(Error::Flags)?;
    let (client, mut roots) = open(&flags).await.map_err(|cause| Error::File { flag: "--kubeconfig", cause })?;
    if let Some(path) = &flags.root_ca_file {
        let read = keelson_tls::read_certificates(path);
        let read = read.map_err(|error| Error::File { flag: "--root-ca-file", cause: error.to_string() })?;
        roots = read.iter().map(|certificate| certificate.to_vec()).collect();
    }
    // Written anew, so that a key in the same file is not published with them.
    let encode =
        |der| pem::encode_config(&Pem::new("CERTIFICATE", der), EncodeConfig::new().set_line_ending(LineEnding::LF));
    let settings = Settings { selection: flags.selection, root_ca: roots.into_iter().map(encode).collect(), signer };
    if !flags.election.leader_elect {
        crate::run(client, settings, stop).await;
        return Ok(());
    }
    let mut candidate = Candidate::new(client.clone(), flags.election);
    let lead = async {
        candidate.acquire().await;
        crate::run(client, settings, candidate.keep()).await;
    };
    tokio::select! {
        () = lead => return Err(Error::LeaseLost),
        () = stop => {}
    }
    candidate.release().await;
    Ok(())
}

/// Also gives the certificates that the kubeconfig trusts.
async fn open(flags: &Flags) -> Result<(Client, Vec<Vec<u8>>), String> {
    // The parser's own message shows the lines around a mistake, which may hold a token.
    let file = Kubeconfig::read_from(&flags.kubeconfig).map_err(|error| match error {
        kube::config::KubeconfigError::ReadConfig(..) => error.to_string(),
        _ => format!("{:?} is not a kubeconfig in YAML or JSON", flags.kubeconfig),
    })?;
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|error| with_causes(&error))?;
    // As in Go, a proxy in the environment is not for this machine.
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        config.proxy_url = None;
    }
    let roots = config.root_cert.clone().unwrap_or_default();
    Ok((Client::over(transport::connect(config).map_err(|error| with_causes(&error))?), roots))
}
