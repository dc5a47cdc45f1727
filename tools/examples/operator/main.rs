//! An example operator on kube-rs. `pages` holds the controller, and this file only runs it until Ctrl-C.
//!
//! The operator talks to the cluster that `$KUBECONFIG` names. Apply `crd.yaml` there first, and then `page.yaml` to
//! give it something to do.

mod pages;

#[tokio::main]
async fn main() -> Result<(), kube::Error> {
    let client = kube::Client::try_default().await?;
    tokio::select! {
        () = pages::run(client, |outcome| println!("{outcome}")) => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(())
}
