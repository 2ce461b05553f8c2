//! Makes one flag from each row in the table of settings, and collects the values that are given.

use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, ValueParser};
use clap::{Arg, ArgMatches, Command};

use crate::policy::Overrides;
use crate::policy::settings::{SETTINGS, Setting, SettingKind};

const ALLOWED_SIGNERS: &str = "allowed_signers";

/// The flags for the settings, and `--allowed-signers`, which help lists among them.
#[derive(Clone, Default)]
pub struct SettingFlags {
    /// Each value has been checked.
    pub overrides: Overrides,
    /// This is no setting, because a pipeline must not choose who may approve it.
    pub allowed_signers: Option<PathBuf>,
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        let paths_and_names = SETTINGS.iter().filter(|setting| !setting.is_limit());
        let limits = SETTINGS.iter().filter(|setting| setting.is_limit());
        let allowed_signers = Arg::new(ALLOWED_SIGNERS)
            .long("allowed-signers")
            .value_name("FILE")
            .value_parser(ValueParser::path_buf())
            .help("Run only on a policy that one of these reviewers has signed");

        command
            .args(paths_and_names.map(flag_for))
            .arg(allowed_signers)
            .args(limits.map(flag_for))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in &SETTINGS {
            if let Some(mut values) = matches.get_raw(setting.key)
                && let Some(value) = values.next()
            {
                self.overrides.insert(setting, value);
            }
        }
        if let Some(path) = matches.get_one::<PathBuf>(ALLOWED_SIGNERS) {
            self.allowed_signers = Some(path.clone());
        }
        Ok(())
    }
}

fn flag_for(setting: &'static Setting) -> Arg {
    // clap takes only names that last as long as the program.
    let long: &'static str = setting.key.replace('_', "-").leak();
    let help = match setting.default {
        Some(default) => format!("{} [default: {default}]", setting.flag_help),
        None => setting.flag_help.to_owned(),
    };

    Arg::new(setting.key)
        .long(long)
        .value_name(value_name(&setting.kind))
        .value_parser(value_parser(setting))
        .help(help)
}

fn value_name(kind: &SettingKind) -> &'static str {
    match kind {
        SettingKind::Directory(_) => "DIR",
        SettingKind::File(_) => "FILE",
        SettingKind::Name(_) => "NAME",
        SettingKind::Duration(..) => "DURATION",
        SettingKind::Size(..) => "SIZE",
        SettingKind::Count(..) => "N",
    }
}

/// The parser only checks a value. [`Overrides`] keeps it as it was written.
fn value_parser(setting: &'static Setting) -> ValueParser {
    match setting.kind {
        SettingKind::Directory(_) | SettingKind::File(_) => ValueParser::path_buf(),
        SettingKind::Name(_) => ValueParser::new(NonEmptyStringValueParser::new()),
        SettingKind::Duration(..) | SettingKind::Size(..) | SettingKind::Count(..) => {
            ValueParser::new(move |value: &str| setting.check(value))
        }
    }
}
