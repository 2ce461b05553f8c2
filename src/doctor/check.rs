//! The result of one of `doctor`'s checks.

use serde::Serialize;

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckStatus {
    /// There is nothing to do.
    Ok,
    /// The agent will run, but less safely than it could.
    Warning,
    /// The agent won't run, or won't keep its promises. This fails `doctor`.
    Problem,
}

/// What one check found.
#[derive(Serialize)]
pub struct DoctorCheck {
    /// What was checked. Scripts go by this name.
    pub name: &'static str,
    /// How it came out.
    pub status: CheckStatus,
    /// What was seen.
    pub detail: String,
    /// What to do about it. Every warning and problem has this.
    pub fix: Option<&'static str>,
}

impl DoctorCheck {
    pub(super) fn ok(name: &'static str, detail: impl ToString) -> Self {
        Self {
            name,
            status: CheckStatus::Ok,
            detail: detail.to_string(),
            fix: None,
        }
    }

    pub(super) fn warning(name: &'static str, detail: impl ToString, fix: &'static str) -> Self {
        Self {
            name,
            status: CheckStatus::Warning,
            detail: detail.to_string(),
            fix: Some(fix),
        }
    }

    pub(super) fn problem(name: &'static str, detail: impl ToString, fix: &'static str) -> Self {
        Self {
            name,
            status: CheckStatus::Problem,
            detail: detail.to_string(),
            fix: Some(fix),
        }
    }
}
