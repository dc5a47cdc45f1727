//! Finds what keelctl needs in the data directory of `keelson up`.

use std::path::{Path, PathBuf};

use crate::cli::Globals;
use crate::failure::{BAD_ARGUMENTS, FAILED, Failure, Result, fail};

/// The global flags, with the endpoints and the certificates that `--data-dir` stands for filled in.
pub fn resolve_data_dir(globals: &Globals) -> Result<Globals> {
    let Some(directory) = &globals.data_dir else {
        return Ok(globals.clone());
    };
    if globals.flags_name_store {
        return fail(BAD_ARGUMENTS, "--data-dir cannot be used with --endpoints, --cacert, --cert or --key");
    }
    let path = directory.join("store-url");
    let urls = std::fs::read_to_string(&path).map_err(|error| {
        let advice = "--data-dir takes the directory of a running `keelson up`; any other store needs --endpoints";
        Failure::new(FAILED, format!("{}: {error}. {advice}", path.display()))
    })?;
    let pki = directory.join("pki");
    Ok(Globals {
        endpoints: urls.split(',').map(str::to_owned).collect(),
        cacert: Some(pki.join("store-ca.crt")),
        cert: Some(pki.join("store-client.crt")),
        key: Some(pki.join("store-client.key")),
        ..globals.clone()
    })
}

/// The directory that holds the store's files, given the `--data-dir` of either `keelson store` or `keelson up`.
pub fn store_directory(data_dir: &Path) -> PathBuf {
    let subdirectory = data_dir.join("store");
    if subdirectory.is_dir() && !data_dir.join("manifest").exists() {
        subdirectory
    } else {
        data_dir.into()
    }
}
