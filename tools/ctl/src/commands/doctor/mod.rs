//! `doctor`: reads a cluster, changes nothing, and names each problem with its fix.
//!
//! `webhooks`, `deletions` and `roles` check Kubernetes objects, which `api` lists for them. `members` checks the
//! store. `certificates` checks the certificates that the others come across. Each adds what it finds to a `Report`. A
//! check that cannot run is reported with its cause, and the others go on.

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
use self::certificates::Certificates;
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
            globals.flags_name_store || globals.data_dir.is_some() || variable_value("ETCDCTL_ENDPOINTS").is_some();
        let kubeconfig = self.find_kubeconfig(globals, names_store)?;
        let timeout = globals.command_timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut report = Report::default();
        let mut certificates = Certificates::new(self.expiring_within, globals.dial_timeout);

        if names_store || kubeconfig.is_none() {
            let globals = crate::up::resolve_data_dir(globals)?;
            members::check(&globals, self.cluster, timeout, &mut certificates, &mut report).await?;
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

    /// The kubeconfig to use, if any. `~/.kube/config` counts only if no store is named, since it may be about some
    /// other cluster.
    fn find_kubeconfig(&self, globals: &Globals, names_store: bool) -> Result<Option<PathBuf>> {
        if let Some(path) = &self.kubeconfig {
            return Ok(Some(path.clone()));
        }
        if let Some(directory) = &globals.data_dir {
            return Ok(Some(directory.join("kubeconfig")));
        }

        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let paths: Vec<_> = std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
        match paths.as_slice() {
            [] if names_store => Ok(None),
            [] => Ok(std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists())),
            [path] => Ok(Some(path.clone())),
            _ => fail(BAD_ARGUMENTS, "KUBECONFIG lists several files; choose one with --kubeconfig"),
        }
    }
}

/// Runs the checks that read the Kubernetes API.
async fn check_objects(api: &Api, certificates: &mut Certificates, report: &mut Report) {
    if let Err(cause) = api.probe().await {
        report.add_incomplete("api", cause);
        return;
    }
    report.read.push(format!("the Kubernetes API at {}", api.url));

    if let Err(cause) = webhooks::check(api, certificates, report).await {
        report.add_incomplete(webhooks::CHECK, cause);
    }
    if let Err(cause) = deletions::check(api, report).await {
        report.add_incomplete(deletions::CHECK, cause);
    }
    if let Err(cause) = roles::check(api, report).await {
        report.add_incomplete(roles::CHECK, cause);
    }
}
