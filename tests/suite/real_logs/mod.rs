//! Records as real software prints them: in text formats, with lists, odd names and blemishes.

mod drafts;
mod formats;
mod lists;
mod review;
mod strays;
mod types;

use std::sync::Arc;

use auditsink::admit::{Admitter, LineVerdict, PseudonymKey, RawLine};
use auditsink::display::to_json;
use auditsink::policy::Pipeline;
use auditsink::provenance::{LogId, Origin, Place};
use serde_json::{Value, json};

use crate::rig::Site;

const SCHEMA: &str = "t.v1.yaml";

/// A site whose only file is the schema `t.v1`, with these keys after its name and purpose.
fn site_with(keys: &str) -> Site {
    let site = Site::empty();
    site.write(SCHEMA, format!("name: t.v1\npurpose: A test.\n{keys}"));
    site
}

/// Admission under one schema.
struct Trial {
    admitter: Admitter,
}

impl Trial {
    /// The schema must pass its review, apart from lacking the reasons for its fields.
    #[track_caller]
    fn new(keys: &str) -> Self {
        Self::in_site(&site_with(keys))
    }

    #[track_caller]
    fn in_site(site: &Site) -> Self {
        let pipeline = Pipeline::load_any(&site.path(SCHEMA)).unwrap();
        for problem in pipeline.review() {
            assert!(problem.to_string().contains("add a `"), "{problem}");
        }

        let key = PseudonymKey::new(&[b'k'; 32]).unwrap();
        Self {
            admitter: Admitter::new(&pipeline.policy, &pipeline.settings, Some(&key)).unwrap(),
        }
    }

    /// What the line gives: `"noise"`, a rejection's reason, or the row's values that are not null.
    /// Those have `withheld` and `unknown` among them if there is anything to say.
    #[track_caller]
    fn admit(&mut self, line: impl AsRef<[u8]>) -> Value {
        let line = RawLine::new(line.as_ref());
        let gate = self.admitter.gate(&["t.v1".to_owned()]);
        let log = Arc::new(LogId {
            origin: Origin::Node,
            file: None,
        });
        let place = Place {
            log: &log,
            offset: 0,
            time: Default::default(),
        };

        let verdict = self.admitter.admit(gate, line, place);
        let batches = self.admitter.take_rows();
        if verdict == LineVerdict::Noise {
            return json!("noise");
        }
        assert!(
            self.admitter.may_be_whole_record(gate, line),
            "the search would miss it"
        );
        if let LineVerdict::Rejected(rejection) = verdict {
            return json!(rejection.reason);
        }

        let mut values = json!({});
        for (column, value) in to_json(batches[0].rows()).remove(0) {
            match column.as_str() {
                "sink_withheld" if value != json!([]) => values["withheld"] = value,
                "sink_unknown_fields" if value != 0 => values["unknown"] = value,
                name if !name.starts_with("sink_") && !value.is_null() => values[name] = value,
                _ => {}
            }
        }
        values
    }

    /// Checks what each line gives.
    #[track_caller]
    fn expect<'a>(&mut self, cases: impl IntoIterator<Item = (&'a str, Value)>) {
        for (line, expected) in cases {
            assert_eq!(self.admit(line), expected, "{line:.300}");
        }
    }
}
