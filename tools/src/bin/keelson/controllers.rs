//! `keelson controllers`: the controllers alone, as a client of any API server.

use anyhow::Result;
use clap::{ArgMatches, Args, Command, FromArgMatches};

#[derive(Args)]
#[group(skip)]
struct Flags {
    #[command(flatten)]
    controllers: keelson_controllers::Flags,
}

pub fn command() -> Command {
    Flags::augment_args(Command::new("controllers")).about("Runs the controllers alone, with leader election")
}

pub async fn run(matches: &ArgMatches) -> Result<()> {
    crate::logging::start("info", false, &[])?;
    let flags = Flags::from_arg_matches(matches)?;
    Ok(keelson_controllers::run_alone(flags.controllers, None, crate::stop_signal()?).await?)
}
