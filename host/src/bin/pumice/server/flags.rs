//! The server's flags.

use std::{
    net::{AddrParseError, SocketAddr},
    num::{NonZeroU16, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use clap::Args;
use pumice::{Result, parse_size};
use pumice_core::ensure;

use crate::{
    flags::setup::Setup,
    protocol::{seconds, timeout, token},
};

#[derive(Args)]
pub struct Flags {
    /// Serve DIR/NAME.onnx, DIR/NAME.pumice and Triton's DIR/NAME/1/model.onnx as NAME
    #[arg(long, value_name = "DIR")]
    pub(super) models: PathBuf,
    /// Any address but loopback needs a token. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000", value_parser = address)]
    pub(super) listen: SocketAddr,
    /// Start with this model, and leave the others until they are asked for; repeatable [default: all]
    #[arg(long, value_name = "NAME")]
    pub(super) load: Vec<String>,
    /// Fail to start if a model does not load
    #[arg(long)]
    pub(super) strict: bool,
    /// Require the bearer token in this file [default: the one in PUMICE_TOKEN, if any]
    #[arg(long, value_name = "FILE")]
    pub(super) token_file: Option<PathBuf>,
    /// Serve HTTPS with this certificate chain
    #[arg(long, value_name = "FILE.pem", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE.pem", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,
    /// Let callers send models of their own, which may hold code for the GPU
    #[arg(long)]
    pub(super) allow_upload: bool,
    #[command(flatten)]
    pub(super) limits: ServerLimits,
    #[command(flatten)]
    pub(super) setup: Setup,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Limits")]
pub struct ServerLimits {
    /// How many requests run at once
    #[arg(long, value_name = "N", default_value = "2")]
    pub workers: NonZeroU16,
    /// How many more may wait
    #[arg(long, value_name = "N", default_value = "64")]
    pub queue: usize,
    /// How many connections may be open. At the limit, idle and stalled ones make room
    #[arg(long, value_name = "N", default_value = "512")]
    pub max_connections: NonZeroUsize,
    /// The longest body of a request, also after decompression
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_size)]
    pub max_body: usize,
    /// The largest input tensor
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_size)]
    pub max_tensor: usize,
    /// The most memory for all requests and replies together [default: 4 × the longest body, at least 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_buffered: Option<usize>,
    /// The most that all uploads take together, in TMPDIR. The least recently used make room
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size)]
    pub max_upload: usize,
    /// The deadline of an inference, its wait included
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = timeout)]
    pub timeout: Duration,
    /// The deadline of a remote command
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = timeout)]
    pub command_timeout: Duration,
    /// How long a client may take over its headers, or leave a body or a connection idle
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = timeout)]
    pub client_timeout: Duration,
    /// A GPU counts as lost when a run that was told to stop goes on for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = timeout)]
    pub stall_timeout: Duration,
    /// After SIGTERM, go on serving for this long with readiness failing
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub drain_delay: Duration,
    /// Then wait this long for the requests under way
    #[arg(long, value_name = "SECONDS", default_value = "70", value_parser = seconds)]
    pub drain_timeout: Duration,
}

impl Flags {
    /// Refuses to face a network without a token.
    pub(super) fn check_exposure(&self, has_token: bool) -> Result<()> {
        if self.listen.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        ensure!(
            has_token,
            BadOption,
            "{} is not a loopback address, so it needs a token: use --token-file or set {}",
            self.listen,
            token::VARIABLE
        );
        if self.tls_cert.is_none() {
            log::warn!("without --tls-cert, the token and all data cross the network in the clear");
        }
        Ok(())
    }
}

impl ServerLimits {
    pub fn max_buffered(&self) -> usize {
        self.max_buffered.unwrap_or(self.max_body.saturating_mul(4).max(64 << 20))
    }
}

/// No resolver is asked, so that what is checked is what is bound.
fn address(text: &str) -> Result<SocketAddr, AddrParseError> {
    match text.strip_prefix("localhost:") {
        Some(port) => format!("127.0.0.1:{port}").parse(),
        None => text.parse(),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::Command;

    fn may_listen(flags: &[&str], has_token: bool) -> bool {
        let words = [&["pumice", "serve", "--models", "."], flags].concat();
        let Command::Serve(flags) = Command::parse_from(words) else { unreachable!() };
        flags.check_exposure(has_token).is_ok()
    }

    #[test]
    fn only_loopback_goes_without_a_token() {
        assert!(may_listen(&[], false));
        for near in ["127.0.0.2:1", "localhost:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(may_listen(&["--listen", near], false), "{near}");
        }
        for far in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            assert!(!may_listen(&["--listen", far], false), "{far}");
            assert!(may_listen(&["--listen", far], true), "{far}");
        }
    }
}
