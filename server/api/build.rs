//! Generates the messages and their JSON forms from `proto/`, without protoc.

use prost::Message;

const PACKAGES: [&str; 5] = ["mvccpb", "authpb", "etcdserverpb", "v3lockpb", "v3electionpb"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(PACKAGES.map(|package| format!("{package}.proto")), ["proto"])?;
    pbjson_build::Builder::new()
        .register_descriptors(&files.encode_to_vec())?
        .preserve_proto_field_names()
        .ignore_unknown_fields()
        .build(&PACKAGES.map(|package| format!(".{package}")))?;
    prost_build::Config::new().bytes(["."]).compile_fds(files)?;
    Ok(())
}
