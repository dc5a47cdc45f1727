//! The command line that `keelson up` gives an API server: its own defaults, and then what the user put after `--`.

use std::ffi::OsString;

use clap::{Args, Command};
use keelson_net::command_line;

use super::data_dir::ApiserverFiles;
use super::{Flags, flag};

/// The defaults that differ from kube-apiserver's, by flag.
const DEFAULTS: [(&str, &str); 7] = [
    ("authorization-mode", "Node,RBAC"),
    ("allow-privileged", "true"),
    ("enable-admission-plugins", "NodeRestriction"),
    ("enable-aggregator-routing", "true"),
    ("enable-bootstrap-token-auth", "true"),
    ("service-account-issuer", "https://kubernetes.default.svc"),
    ("service-cluster-ip-range", "10.96.0.0/16"),
];

/// Builds the command line. A flag that the user gives replaces our default for it.
pub struct ApiserverArguments<'a> {
    from_user: &'a [OsString],
    defaults: Vec<OsString>,
}

impl<'a> ApiserverArguments<'a> {
    pub fn new(flags: &'a Flags) -> Self {
        let mut arguments = Self { from_user: &flags.apiserver, defaults: Vec::new() };
        for (name, value) in DEFAULTS {
            arguments.add_default(name, value);
        }
        if let Some(controllers) = &flags.controllers {
            arguments.add_default("controllers", controllers);
        }
        arguments
    }

    /// Names the certificates and keys in the data directory.
    pub fn with_files(mut self, files: &ApiserverFiles) -> Self {
        self.add_default("tls-cert-file", &files.serving.cert_path);
        self.add_default("tls-private-key-file", &files.serving.key_path);
        self.add_default("client-ca-file", &files.authority);
        self.add_default("root-ca-file", &files.authority);
        self.add_default("service-account-signing-key-file", &files.signing_key);
        self
    }

    /// Makes this server run the built-in controllers.
    pub fn with_controllers(mut self) -> Self {
        self.defaults.push("--keelson-controllers".into());
        self
    }

    pub fn build(self) -> Vec<OsString> {
        [&self.defaults, self.from_user].concat()
    }

    fn add_default(&mut self, name: &str, value: impl Into<OsString>) {
        if !self.user_overrides(name) {
            self.defaults.push(flag(name, value));
        }
    }

    fn user_overrides(&self, name: &str) -> bool {
        match name {
            "authorization-mode" => self.user_chooses_authorizers(),
            // The lists of this flag add up, so asking for another plugin leaves NodeRestriction on.
            "enable-admission-plugins" => {
                self.user_gives("admission-control")
                    || self.from_user.iter().any(|argument| argument.to_string_lossy().contains("NodeRestriction"))
            }
            _ => self.user_gives(name),
        }
    }

    fn user_gives(&self, name: &str) -> bool {
        let flag = format!("--{name}");
        self.from_user
            .iter()
            .any(|argument| argument.to_string_lossy().split('=').next() == Some(&flag))
    }

    /// A flag with an empty value does not count, since it would leave the server with `AlwaysAllow`.
    fn user_chooses_authorizers(&self) -> bool {
        let command = keelson_apiserver::Flags::augment_args(Command::new("apiserver"));
        // Normalising joins each flag to its value, and drops those whose value is empty.
        let arguments = command_line::normalise(&command, self.from_user.iter().cloned());
        arguments.iter().any(|argument| {
            let argument = argument.to_string_lossy();
            argument.starts_with("--authorization-mode=") || argument.starts_with("--authorization-config=")
        })
    }
}
