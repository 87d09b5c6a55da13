//! The operator binary.

fn main() -> std::process::ExitCode {
    configrollout::operator::main()
}
