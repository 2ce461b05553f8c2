//! `verify`: checks a whole archive against its signatures, and can save its heads.

use std::path::PathBuf;

use anyhow::Context;
use bytesize::ByteSize;

use crate::cli::caveats::describe_trust;
use crate::cli::options::{ArchiveOptions, Reviewers};
use crate::cli::output::{Output, complain, count, lines, verifying};
use crate::cli::{Outcome, Status};
use crate::verify::{Verification, VerificationReport};

/// The arguments of `verify`.
#[derive(clap::Args)]
pub struct Verify {
    /// If the archive passes, write the end of each chain here. Keep it outside the bucket
    #[arg(long, value_name = "FILE")]
    save_heads: Option<PathBuf>,
    #[command(flatten)]
    reviewers: Reviewers,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    archive: ArchiveOptions,
}

impl Verify {
    /// Verifies the archive, saves its heads if it passes, and prints the result.
    pub async fn run(mut self) -> Outcome {
        self.allow_for_first_run();
        let reviewers = self.reviewers.read()?;
        let archive = self.archive.open(None).await?;
        let verification = Verification::run(archive, reviewers.as_ref(), &verifying()).await?;
        let report = &verification.outcome;

        if report.ok
            && let Some(path) = &self.save_heads
        {
            verification
                .heads()
                .write(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }

        self.output.show(report, || describe_verified(report))?;
        Ok(Status::of_check(report.ok))
    }

    /// A scheduled job gives one file for both `--heads` and `--save-heads`, and has none yet on
    /// its first run. It then goes on without saved heads.
    fn allow_for_first_run(&mut self) {
        let Some(heads) = &self.archive.heads else {
            return;
        };
        if self.save_heads.as_ref() == Some(heads) && !heads.exists() {
            complain(format_args!(
                "warning: {} does not exist. \
                 Unless this is the first run, the saved heads are lost.",
                heads.display()
            ));
            self.archive.heads = None;
        }
    }
}

/// The result as text: a line for each thing of note, the verdict, and what was trusted.
pub fn describe_verified(report: &VerificationReport) -> String {
    let notes = describe_notes(report);
    let verdict = describe_verdict(report);
    let trust = describe_trust(&report.trust);
    format!("{notes}{verdict}\n{trust}")
}

fn describe_notes(report: &VerificationReport) -> String {
    let mut approved = Vec::new();
    for (policy, signers) in &report.approvals.approvals {
        for signer in signers {
            approved.push(format!("policy {}, by {signer}", policy.short()));
        }
    }
    let unsigned = report
        .approvals
        .unsigned_policies
        .iter()
        .map(|policy| format!("policy {}", policy.short()));
    let acknowledged = report
        .acknowledged
        .iter()
        .map(|known| format!("{} ({})", known.finding, known.reason));

    let mut text = lines("approved      ", approved);
    text += &lines("unsigned      ", unsigned);
    text += &lines("acknowledged  ", acknowledged);
    text += &lines("unfinished    ", &report.unfinished);
    text += &lines("PROBLEM       ", &report.findings);
    text
}

fn describe_verdict(report: &VerificationReport) -> String {
    let opening = if report.ok {
        "Verified".to_owned()
    } else {
        let problems = count(report.findings.len(), "problem");
        format!("FAILED with {problems}. Checked")
    };
    let manifests = count(report.manifests, "manifest");
    let writers = count(report.writers, "writer");
    let objects = count(report.objects, "object");
    let rows = count(report.rows, "row");
    let size = ByteSize(report.bytes);

    let mut text =
        format!("{opening} {manifests} from {writers}, and {objects} with {rows} ({size}).");
    if report.expired > 0 {
        text += &format!(" {} expired on record.", count(report.expired, "object"));
    }
    text
}
