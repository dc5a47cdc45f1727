//! The controllers as a program of their own, with a kubeconfig and leader election.

use std::path::PathBuf;

use keelson_net::outbound::{KubeClient, Kubeconfig, KubeconfigError};
use keelson_text::flags::GoStyle;
use pem::{EncodeConfig, LineEnding, Pem};

use crate::leader_election::{self, LeaderElector};
use crate::{Client, Selection, Settings, Signer};

/// The flags of `keelson controllers`, named as in kube-controller-manager.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Flags {
    /// A kubeconfig with the API server's address and the credentials to use
    #[arg(long, file())]
    kubeconfig: PathBuf,
    /// The CA certificates to publish in each namespace's kube-root-ca.crt ConfigMap [default: those that the
    /// kubeconfig trusts]
    #[arg(long, file())]
    root_ca_file: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    election: leader_election::Flags,
}

/// Why the controllers did not start, or stopped without being asked to.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The durations of leader election do not fit together.
    #[error(transparent)]
    Election(leader_election::FlagError),
    /// No client can be made from the kubeconfig.
    #[error("cannot use --kubeconfig: {0}")]
    Kubeconfig(KubeconfigError),
    /// The certificates to publish cannot be read.
    #[error("cannot use --root-ca-file: {0}")]
    RootCa(keelson_tls::Error),
    /// The Lease was not renewed in time, or another copy took it.
    #[error("lost the lease, and stopped so that two leaders never act at once")]
    LeaseLost,
}

/// Runs the controllers until `stop` completes or the Lease is lost.
pub async fn run_alone(flags: Flags, signer: Option<Signer>, stop: impl Future<Output = ()>) -> Result<(), Error> {
    flags.election.validate().map_err(Error::Election)?;
    let KubeClient { client, authorities } = Kubeconfig::read(&flags.kubeconfig)
        .and_then(|file| file.kube_client())
        .map_err(Error::Kubeconfig)?;
    let client = Client::new(client);
    let root_ca = match &flags.root_ca_file {
        Some(path) => encode_certificates(&keelson_tls::read_certificates(path).map_err(Error::RootCa)?),
        None => encode_certificates(&authorities),
    };
    let settings = Settings { selection: flags.selection, root_ca, signer };

    if !flags.election.leader_elect {
        crate::run(client, settings, stop).await;
        return Ok(());
    }
    let mut elector = LeaderElector::new(client.clone(), flags.election);
    let lead = async {
        elector.acquire().await;
        crate::run(client, settings, elector.renew_until_lost()).await;
    };
    tokio::select! {
        () = lead => return Err(Error::LeaseLost),
        () = stop => {}
    }
    elector.release().await;
    Ok(())
}

/// Encodes DER certificates as PEM. Their file is never published as it is, since it may also hold a private key.
fn encode_certificates(certificates: &[impl AsRef<[u8]>]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates
        .iter()
        .map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der.as_ref()), config))
        .collect()
}
