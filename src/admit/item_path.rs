//! Leads from the value at a field's key to the items that the field's type judges.
//!
//! That can mean entering lists, and passing over what stands for no value. It only chooses values
//! and admits none.

use std::ops::ControlFlow;

use super::fast::bytes::equal;
use super::json;
use super::raw_value::{RawValue, ValueKind};
use super::verdict::Fault;
use crate::policy::{Field, FieldType, KeyPath, ListStep, Take};

/// Takes one item, and says whether more are wanted.
type VisitItem<'v, 'a> = dyn FnMut(RawValue<'a>) -> ControlFlow<()> + 'v;

/// One field's steps into lists, and its placeholders.
pub(super) struct ItemPath {
    /// The steps before the first that takes each item. They lead to one value.
    to_value: Vec<ListStep>,
    /// The steps from there. In a list column, the first of them takes each item.
    to_items: Vec<ListStep>,
    placeholders: Vec<String>,
    is_text: bool,
    asks_only_for_presence: bool,
}

impl ItemPath {
    pub fn new(field: &Field) -> Self {
        let first_each = field.items.iter().position(|step| step.take == Take::Each);
        let (to_value, to_items) = field
            .items
            .split_at(first_each.unwrap_or(field.items.len()));

        let mut to_items = to_items.to_vec();
        if to_items.is_empty() {
            to_items.push(ListStep {
                take: Take::Each,
                then: KeyPath::default(),
            });
        }
        Self {
            to_value: to_value.to_vec(),
            to_items,
            placeholders: field.null_if.clone(),
            is_text: field.kind.is_text(),
            asks_only_for_presence: field.kind == FieldType::Present,
        }
    }

    /// The field's value, given what is at its key. `None` stands for no value.
    #[inline]
    pub fn value<'a>(&self, at_key: Option<RawValue<'a>>) -> Option<RawValue<'a>> {
        let mut value = at_key;
        for step in &self.to_value {
            value = value.and_then(|list| take_one(list, step));
        }
        value = value.filter(|value| !self.stands_for_none(*value));

        match value {
            _ if !self.asks_only_for_presence => value,
            Some(value) if matches!(value.kind, ValueKind::Unreadable(_)) => Some(value),
            Some(value) => Some(RawValue::from_bool(!is_empty(value))),
            None => Some(RawValue::from_bool(false)),
        }
    }

    /// Visits the items of a list column's value, in order. An item with no value is passed over.
    pub fn for_each_item<'a>(&self, value: RawValue<'a>, visit: &mut VisitItem<'_, 'a>) {
        let _has_stopped_early = self.visit_after(value, &self.to_items, visit);
    }

    /// The policy bounds the recursion, since each call takes one step.
    fn visit_after<'a>(
        &self,
        value: RawValue<'a>,
        steps: &[ListStep],
        visit: &mut VisitItem<'_, 'a>,
    ) -> ControlFlow<()> {
        if self.stands_for_none(value) {
            return ControlFlow::Continue(());
        }
        let Some((step, later_steps)) = steps.split_first() else {
            return visit(value);
        };

        if step.take != Take::Each {
            return match take_one(value, step) {
                Some(item) => self.visit_after(item, later_steps, visit),
                None => ControlFlow::Continue(()),
            };
        }

        let mut visit_item = |item: RawValue<'a>, keys: &[String]| match follow_keys(item, keys) {
            Some(inner) => self.visit_after(inner, later_steps, visit),
            None => ControlFlow::Continue(()),
        };
        if let Some((key, later_keys)) = step.then.0.split_first()
            && let Some(members) = json::members_of_items(value, key)
        {
            return members
                .flatten()
                .try_for_each(|member| visit_item(member, later_keys));
        }
        match json::items(value) {
            Some(mut items) => items.try_for_each(|item| visit_item(item, &[])),
            None => visit(not_a_list(value)),
        }
    }

    /// A text format has no null, so there an empty number or time is none.
    #[inline(always)]
    pub fn stands_for_none(&self, value: RawValue<'_>) -> bool {
        if value.kind == ValueKind::Text && value.raw.is_empty() && !self.is_text {
            return true;
        }
        if self.placeholders.is_empty() {
            return false;
        }

        match value.plain_text() {
            Some(text) => self.is_placeholder(text),
            None => self.spells_placeholder(value.kind, value.raw),
        }
    }

    #[inline(always)]
    fn is_placeholder(&self, text: &[u8]) -> bool {
        self.placeholders
            .iter()
            .any(|none| equal(none.as_bytes(), text))
    }

    fn spells_placeholder(&self, kind: ValueKind, raw: &[u8]) -> bool {
        let value = RawValue { kind, raw };
        let text = value.text().or_else(|| value.unquoted_text());
        text.is_some_and(|text| self.is_placeholder(&text))
    }
}

/// Takes a list's first or last item, and follows the step's keys from it.
fn take_one<'a>(list: RawValue<'a>, step: &ListStep) -> Option<RawValue<'a>> {
    let Some(mut items) = json::items(list) else {
        return Some(not_a_list(list));
    };
    let item = match step.take {
        Take::Last => items.last(),
        Take::First | Take::Each => items.next(),
    };
    follow_keys(item?, &step.then.0)
}

fn not_a_list(value: RawValue<'_>) -> RawValue<'_> {
    match value.kind {
        ValueKind::Unreadable(_) => value,
        _ => RawValue::unreadable(Fault::NotAList),
    }
}

/// Returns `None` if a key is absent, or if a value on the way is null.
#[inline]
fn follow_keys<'a>(mut value: RawValue<'a>, keys: &[String]) -> Option<RawValue<'a>> {
    for key in keys {
        value = json::member(value, key)?;
    }
    (value.kind != ValueKind::Null).then_some(value)
}

/// Emitters write any of these where there is nothing to report.
fn is_empty(value: RawValue<'_>) -> bool {
    match value.kind {
        ValueKind::Array | ValueKind::Object => {
            json::skip_space(value.raw, 1) + 1 == value.raw.len()
        }
        _ => value.raw.is_empty() || value.boolean() == Some(false),
    }
}
