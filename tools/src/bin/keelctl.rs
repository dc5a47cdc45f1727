fn main() -> std::process::ExitCode {
    keelson_ctl::main()
}
