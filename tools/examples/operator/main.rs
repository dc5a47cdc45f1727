//! An operator on kube-rs. It talks to the cluster of `$KUBECONFIG`, which needs `crd.yaml` first.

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
