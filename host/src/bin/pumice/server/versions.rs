//! Which of a model's versions are served.

use serde::{Deserialize, Serialize};

/// Triton's `version_policy`, in the form of its JSON.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum VersionPolicy {
    Latest { num_versions: usize },
    All {},
    Specific { versions: Vec<u64> },
}

impl Default for VersionPolicy {
    fn default() -> Self {
        Self::Latest { num_versions: 1 }
    }
}

impl VersionPolicy {
    /// Those of the `stored` versions that it takes, in rising order.
    pub fn choose(&self, mut stored: Vec<u64>) -> Vec<u64> {
        stored.sort_unstable();
        match self {
            Self::Latest { num_versions } => {
                stored.drain(..stored.len().saturating_sub(*num_versions));
            }
            Self::All {} => {}
            Self::Specific { versions } => stored.retain(|version| versions.contains(version)),
        }
        stored
    }
}

/// A version has one spelling: digits, with no zero in front.
pub fn parse_version(text: &str) -> Option<u64> {
    text.parse().ok().filter(|version: &u64| version.to_string() == text)
}
