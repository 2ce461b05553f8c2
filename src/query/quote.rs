//! Quoting for the few statements that auditsink writes as SQL text.
//!
//! Names and separators come from policies, so each one goes through here and stays plain text. A
//! parameter's value never becomes SQL text at all: `statement` binds it in the syntax tree.

/// The SQL that names exactly this table or column.
pub(crate) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The SQL literal whose value is exactly this text.
pub(crate) fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

    use super::*;

    const AWKWARD: [&str; 6] = ["plain", "it's", "a\"b", "back\\", "' or 1 --", "{} $x"];

    fn tokens(sql: &str) -> Vec<Token> {
        Tokenizer::new(&GenericDialect, sql).tokenize().unwrap()
    }

    #[test]
    fn a_quoted_string_is_one_token_with_the_same_text() {
        for text in AWKWARD {
            let expected = Token::SingleQuotedString(text.to_owned());
            assert_eq!(tokens(&quote_string(text)), [expected]);
        }
    }

    #[test]
    fn a_quoted_identifier_is_one_token_with_the_same_name() {
        for name in AWKWARD {
            let expected = Token::make_word(name, Some('"'));
            assert_eq!(tokens(&quote_identifier(name)), [expected]);
        }
    }
}
