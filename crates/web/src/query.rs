//! The query parameters of a request, which filter and paginate a page.

use std::collections::BTreeMap;

use url::form_urlencoded;

/// The parameter that holds the text of the search field.
pub(crate) const SEARCH_PARAMETER: &str = "q";
/// The parameter that holds the page number of a table, counted from 1.
pub(crate) const PAGE_PARAMETER: &str = "page";
/// The parameter that selects the servers in one state.
pub(crate) const STATE_PARAMETER: &str = "state";
/// The parameter that selects the time range of a server's charts.
pub(crate) const RANGE_PARAMETER: &str = "range";

/// The decoded query parameters of a request.
#[derive(Default)]
pub(crate) struct Query(BTreeMap<String, String>);

impl Query {
    /// Parses a query string without its `?`. Of repeated parameters, the last one counts.
    pub fn parse(query_string: &str) -> Self {
        Self(
            form_urlencoded::parse(query_string.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    /// Returns the value of the parameter `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Returns whether any of `fields` contains the search text, ignoring case. Without a search
    /// text, everything matches.
    pub fn matches_filter(&self, fields: &[&str]) -> bool {
        let Some(search_text) = self.get(SEARCH_PARAMETER) else {
            return true;
        };
        let search_text = search_text.trim().to_lowercase();
        fields
            .iter()
            .any(|field| field.to_lowercase().contains(&search_text))
    }

    /// Formats a link to the same page with the parameter `name` set to `value`, or removed if
    /// `value` is empty. Changing any other parameter than the page number leads to the first page.
    pub fn format_link(&self, name: &str, value: &str) -> String {
        let unchanged_pairs = self
            .0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
            .filter(|(key, _)| *key != name && *key != PAGE_PARAMETER);
        let pairs = unchanged_pairs
            .chain([(name, value)])
            .filter(|(_, value)| !value.is_empty());

        let prefix = "?";
        form_urlencoded::Serializer::for_suffix(prefix.to_owned(), prefix.len())
            .extend_pairs(pairs)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filter_ignores_case_and_surrounding_spaces() {
        let query = Query::parse("q=+CRM+");
        assert!(query.matches_filter(&["wiki", "team-crm"]));
        assert!(!query.matches_filter(&["wiki"]));
    }

    #[test]
    fn link_with_a_changed_parameter_leads_to_the_first_page() {
        let query = Query::parse("page=3&q=a%26b");
        assert_eq!(query.format_link("state", "down"), "?q=a%26b&state=down");
    }

    #[test]
    fn link_with_an_empty_value_removes_the_parameter() {
        assert_eq!(Query::parse("state=down").format_link("state", ""), "?");
    }
}
