//! The kubectl plugin binary.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    configrollout::plugin::main().await
}
