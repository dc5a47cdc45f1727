//! Where `keelson up` keeps what keelctl needs.

use std::path::{Path, PathBuf};

use crate::cli::Globals;
use crate::failure::{BAD_ARGUMENTS, FAILED, Failure, Result, fail};

/// Turns `--data-dir` into the endpoint and the certificates that it stands for.
pub fn locate(globals: &Globals) -> Result<Globals> {
    let Some(directory) = &globals.data_dir else {
        return Ok(globals.clone());
    };
    if globals.names_store {
        return fail(BAD_ARGUMENTS, "--data-dir cannot be used with --endpoints, --cacert, --cert or --key");
    }
    let path = directory.join("store-url");
    let url = std::fs::read_to_string(&path).map_err(|error| {
        let advice = "--data-dir takes the directory of a running `keelson up`; any other store needs --endpoints";
        Failure::new(FAILED, format!("{}: {error}. {advice}", path.display()))
    })?;
    let [cacert, cert, key] =
        ["store-ca.crt", "store-client.crt", "store-client.key"].map(|name| Some(directory.join("pki").join(name)));
    Ok(Globals {
        endpoints: url.split(',').map(str::to_owned).collect(),
        cacert,
        cert,
        key,
        ..globals.clone()
    })
}

/// The store's files, given their own directory or that of `keelson up`.
pub fn store_directory(directory: &Path) -> PathBuf {
    let inner = directory.join("store");
    if inner.is_dir() && !directory.join("manifest").exists() {
        inner
    } else {
        directory.into()
    }
}
