//! What the solver knows about each `format`, beyond how to check a string against it.
//!
//! The *solver* searches for a *witness*: a value that one schema accepts and another rejects.

/// A string format that JSON Schema defines.
pub(crate) struct Format {
    name: &'static str,
    /// Valid strings, which are the first candidates for a witness.
    pub examples: &'static [&'static str],
    /// A pattern that every valid string matches. It may match other strings too.
    pub necessary_pattern: &'static str,
    /// The formats that every valid string also has.
    pub implied_formats: &'static [&'static str],
}

impl Format {
    const fn new(
        name: &'static str,
        examples: &'static [&'static str],
        necessary_pattern: &'static str,
        implied_formats: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            examples,
            necessary_pattern,
            implied_formats,
        }
    }
}

/// Adding or removing a name here changes the hashes (*digests*) of schemas, because the parser
/// applies every format that is not listed to numbers too. The arguments are the name, the
/// examples, the necessary pattern and the implied formats. The empty pattern matches every string.
const FORMATS: &[Format] = &[
    Format::new(
        "date",
        &["2026-01-15", "1999-12-31"],
        "^[0-9]{4}-[0-9]{2}-[0-9]{2}$",
        &[],
    ),
    Format::new(
        "date-time",
        &["2026-01-15T09:30:00Z", "1999-12-31T23:59:59.123456+02:00"],
        "^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}.",
        &[],
    ),
    Format::new(
        "time",
        &["09:30:00Z", "23:59:59.123456+02:00"],
        "^[0-9]{2}:[0-9]{2}:[0-9]{2}.",
        &[],
    ),
    Format::new("duration", &["P1D", "PT1H30M"], "^P..", &[]),
    Format::new(
        "email",
        &["a@example.com", "A.b+1@example.org", "a@b.co"],
        ".@.",
        &["idn-email"],
    ),
    Format::new("idn-email", &["a@example.com", "é@example.com"], ".@.", &[]),
    Format::new(
        "hostname",
        &["example.com", "a"],
        "^[0-9A-Za-z.-]+$",
        &["idn-hostname"],
    ),
    Format::new("idn-hostname", &["example.com", "é.example"], ".", &[]),
    Format::new(
        "ipv4",
        &["192.0.2.1", "203.0.113.255"],
        r"^[0-9]{1,3}(\.[0-9]{1,3}){3}$",
        &[],
    ),
    Format::new(
        "ipv6",
        &["2001:db8::1", "::1"],
        "^[0-9A-Fa-f:.]{2,45}$",
        &[],
    ),
    Format::new(
        "uri",
        &["https://example.com/a", "http://example.com/a", "urn:a:b"],
        "^[A-Za-z][0-9A-Za-z+.-]*:",
        &["uri-reference", "iri", "iri-reference"],
    ),
    Format::new(
        "uri-reference",
        &["https://example.com/a", "/a"],
        "",
        &["iri-reference"],
    ),
    Format::new(
        "iri",
        &["https://example.com/a", "https://example.com/é"],
        "^[A-Za-z][0-9A-Za-z+.-]*:",
        &["iri-reference"],
    ),
    Format::new("iri-reference", &["https://example.com/a", "/é"], "", &[]),
    Format::new("uri-template", &["https://example.com/{a}"], "", &[]),
    Format::new(
        "uuid",
        &[
            "123e4567-e89b-42d3-a456-426614174000",
            "ABCDEF00-0000-0000-0000-000000000000",
        ],
        "^[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$",
        &[],
    ),
    Format::new("json-pointer", &["/a", ""], "^(/|$)", &[]),
    Format::new("relative-json-pointer", &["0/a"], "^[0-9]", &[]),
    Format::new("regex", &["a", "^a+$"], "", &[]),
];

/// The formats that schema generators write for machine number types. In each chain, a format
/// includes every number of the formats before it.
const NUMBER_FORMAT_CHAINS: [&[&str]; 6] = [
    &["int8", "int16", "int32", "int64"],
    &["uint8", "uint16", "uint32", "uint64"],
    &["uint8", "int16", "int32", "int64"],
    &["uint16", "int32", "int64"],
    &["uint32", "int64"],
    &["float", "double"],
];

/// Returns the string format `name`, if JSON Schema defines it.
pub(crate) fn find_format(name: &str) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.name == name)
}

/// Whether JSON Schema defines the format `name`.
pub(crate) fn is_standard_format(name: &str) -> bool {
    find_format(name).is_some()
}

/// Iterates over the machine number formats that include every number of the format `name`.
/// A format may occur more than once.
pub(crate) fn iter_wider_number_formats<'a>(name: &str) -> impl Iterator<Item = &'a str> {
    NUMBER_FORMAT_CHAINS.into_iter().flat_map(move |chain| {
        chain
            .iter()
            .copied()
            .skip_while(move |&format| format != name)
            .skip(1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::validator::Validator;

    fn assert_examples_valid(format: &Format, keyword: &str, argument: &str) {
        let validator = Validator::for_keyword(keyword, argument);
        for &example in format.examples {
            assert_eq!(
                validator.is_valid(&example.into()),
                Some(true),
                "{example} as {argument}"
            );
        }
    }

    #[test]
    fn format_examples_satisfy_their_format_pattern_and_implied_formats() {
        for format in FORMATS {
            assert_examples_valid(format, "format", format.name);
            assert_examples_valid(format, "pattern", format.necessary_pattern);
            for implied_format in format.implied_formats {
                assert_examples_valid(format, "format", implied_format);
            }
        }
    }

    #[test]
    fn unsigned_format_widens_only_to_a_larger_signed_format() {
        assert_eq!(
            Vec::from_iter(iter_wider_number_formats("uint32")),
            ["uint64", "int64"]
        );
    }
}
