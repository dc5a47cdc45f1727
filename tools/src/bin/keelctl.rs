//! The `keelctl` binary. Its commands are in the crate `keelson-ctl`.

fn main() -> std::process::ExitCode {
    keelson_ctl::main()
}
