//! `doctor`: reads a cluster, changes nothing, and names each problem with its fix.
//!
//! `api` lists objects for the checks in `webhooks`, `deletions` and `roles`. `members` asks the store. `certificates`
//! looks at both. A check that cannot run is reported, and the others go on.

mod api;
mod certificates;
mod deletions;
mod members;
mod report;
mod roles;
mod webhooks;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use self::api::Api;
use self::report::Report;
use crate::cli::{Globals, variable_value};
use crate::failure::{BAD_ARGUMENTS, Result, fail};
use crate::output::Output;

/// For one HTTP request, unless `--command-timeout` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Doctor {
    /// Read the Kubernetes API that this file's current context names [default: $KUBECONFIG]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Ask every member of the store, and not only the endpoints
    #[arg(long)]
    cluster: bool,
    /// Report certificates that end within this time
    #[arg(long, value_name = "TIME", value_parser = keelson_text::go::parse_duration, default_value = "30d")]
    expiring_within: Duration,
}

impl Doctor {
    pub async fn run(self, globals: &Globals, out: Output) -> Result {
        let names_store =
            globals.names_store || globals.data_dir.is_some() || variable_value("ETCDCTL_ENDPOINTS").is_some();
        let kubeconfig = self.find_kubeconfig(globals, names_store)?;
        let timeout = globals.command_timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut report = Report::default();
        let mut certificates = certificates::Certificates::new(self.expiring_within, globals.dial_timeout);

        if names_store || kubeconfig.is_none() {
            members::check(&crate::up::locate(globals)?, self.cluster, timeout, &mut certificates, &mut report).await?;
        } else {
            report.left_out.push("the store: name it with --endpoints or --data-dir".into());
        }
        match kubeconfig {
            Some(path) => {
                let api = Api::open(&path, timeout, &mut certificates).await?;
                check_objects(&api, &mut certificates, &mut report).await;
            }
            None => report.left_out.push("the Kubernetes API: name it with --kubeconfig".into()),
        }
        certificates.check(&mut report);
        report.print(out)
    }

    /// kubectl's own file counts only if nothing else is named, since it may be about some other cluster.
    fn find_kubeconfig(&self, globals: &Globals, names_store: bool) -> Result<Option<PathBuf>> {
        let of_up = globals.data_dir.as_ref().map(|directory| directory.join("kubeconfig"));
        if let Some(path) = self.kubeconfig.clone().or(of_up) {
            return Ok(Some(path));
        }
        let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let mut listed = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        match (listed.next(), listed.next()) {
            (_, Some(_)) => fail(BAD_ARGUMENTS, "KUBECONFIG lists several files; choose one with --kubeconfig"),
            (Some(path), None) => Ok(Some(path)),
            (None, None) => {
                let usual = std::env::home_dir().map(|home| home.join(".kube/config"));
                Ok(usual.filter(|path| !names_store && path.exists()))
            }
        }
    }
}

async fn check_objects(api: &Api, certificates: &mut certificates::Certificates, report: &mut Report) {
    if let Err(cause) = api.probe().await {
        return report.attempt("api", Err(cause));
    }
    report.read.push(format!("the Kubernetes API at {}", api.url));
    let outcome = webhooks::check(api, certificates, report).await;
    report.attempt(webhooks::CHECK, outcome);
    let outcome = deletions::check(api, report).await;
    report.attempt(deletions::CHECK, outcome);
    let outcome = roles::check(api, report).await;
    report.attempt(roles::CHECK, outcome);
}
