//! `keelson controllers`: the controllers alone, as a client of any API server.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use keelson_controllers::Signer;

#[derive(Args)]
#[group(skip)]
struct Flags {
    #[command(flatten)]
    controllers: keelson_controllers::Flags,
    /// The key that signs the tokens in service account token Secrets
    #[arg(long, value_name = "FILE")]
    service_account_private_key_file: Option<PathBuf>,
}

pub fn command() -> Command {
    Flags::augment_args(Command::new("controllers")).about("Runs the controllers alone, with leader election")
}

pub async fn run(matches: &ArgMatches) -> Result<()> {
    crate::logging::start_on_stderr("info")?;
    let flags = Flags::from_arg_matches(matches)?;
    let signer = flags.service_account_private_key_file.as_deref().map(read_signer).transpose()?;
    keelson_controllers::run_alone(flags.controllers, signer, crate::process::stop_signal()?).await?;
    Ok(())
}

fn read_signer(key_file: &Path) -> Result<Signer> {
    let key = keelson_auth::authn::Signer::read(key_file)
        .map_err(|cause| anyhow!("cannot use --service-account-private-key-file: {cause}"))?;
    Ok(Arc::new(move |claims| key.sign(claims)))
}
