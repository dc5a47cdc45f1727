//! The controllers as a program of their own: a kubeconfig, and leader election.

use std::path::PathBuf;

use keelson_net::outbound::{KubeClient, Kubeconfig};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::election::{self, Candidate};
use crate::{Client, Selection, Settings, Signer};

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
    let KubeClient { client, authorities: mut roots } = Kubeconfig::read(&flags.kubeconfig)
        .and_then(|file| file.kube_client())
        .map_err(|error| Error::File { flag: "--kubeconfig", cause: error.to_string() })?;
    let client = Client::over(client);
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
