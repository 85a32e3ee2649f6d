//! Parses package specifiers, such as `pkg@^1.2`, `pkg>=1`, `image:latest` and `owner/repo#main`.
//!
//! A *launcher* is a program, such as `npx`, that fetches a package and runs it. A specifier is
//! *pinned* if it names an exact version, an image digest or a commit.

/// The number of hexadecimal digits in a full SHA-1 commit hash.
const MIN_COMMIT_HASH_LENGTH: usize = 40;
/// The number of components in an exact npm version or container tag.
const SEMVER_COMPONENTS: usize = 3;

/// The kind of source from which a launcher fetches a package.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageRegistry {
    /// An npm registry.
    Npm,
    /// A Python package index.
    PyPi,
    /// A registry of container images.
    Container,
    /// A Git repository.
    Git,
}

/// The parts of a specifier that has no exact version.
pub(super) struct UnpinnedSpecifier<'a> {
    /// The launcher's registry, or `Git` if the specifier is a repository.
    pub registry: PackageRegistry,
    /// The package or image name, or the repository's URL.
    pub name: String,
    /// The requested tag, range or branch, or an empty string.
    pub version_requirement: &'a str,
    /// The text before the version in the pinned specifier.
    pub version_prefix: String,
    /// The text after the version in the pinned specifier.
    pub version_suffix: &'a str,
}

impl<'a> UnpinnedSpecifier<'a> {
    fn new(
        registry: PackageRegistry,
        name: &str,
        separator: &str,
        version_requirement: &'a str,
    ) -> Self {
        Self {
            registry,
            name: name.to_owned(),
            version_requirement,
            version_prefix: format!("{name}{separator}"),
            version_suffix: "",
        }
    }
}

/// Returns `None` if `specifier` is pinned, or is a local path or a plain URL.
pub(super) fn parse_unpinned_specifier(
    specifier: &str,
    registry: PackageRegistry,
) -> Option<UnpinnedSpecifier<'_>> {
    let is_local = specifier.starts_with(['.', '/', '~'])
        || specifier.starts_with("file:")
        // This is a Windows drive, as in `C:\server`.
        || specifier.get(1..3) == Some(":\\");
    let last_segment = specifier.rsplit('/').next().unwrap_or(specifier);
    // A variable in the last segment may hold the version.
    if specifier.is_empty() || is_local || last_segment.contains('$') {
        return None;
    }

    let is_url = specifier.contains("://");
    // npm reads `owner/repo` as a GitHub repository, and `@scope/pkg` as a package.
    let is_github_shorthand = registry == PackageRegistry::Npm
        && !specifier.starts_with('@')
        && specifier.contains('/')
        && !specifier.contains(':');
    let is_repository = is_github_shorthand
        || specifier.contains("git+")
        || ["github:", "git://", "git@"]
            .iter()
            .any(|prefix| specifier.starts_with(prefix))
        || (is_url && last_segment.contains(".git"));
    match registry {
        _ if is_repository => parse_repository(specifier, registry),
        _ if is_url => None,
        PackageRegistry::Container => parse_image(specifier),
        PackageRegistry::PyPi => parse_python_package(specifier),
        PackageRegistry::Npm | PackageRegistry::Git => parse_npm_package(specifier),
    }
}

/// npm writes the Git reference after `#`. Python writes it after `@`, and has options after `#`.
fn parse_repository(specifier: &str, registry: PackageRegistry) -> Option<UnpinnedSpecifier<'_>> {
    let (address, fragment) = specifier.split_at(specifier.find('#').unwrap_or(specifier.len()));
    // An `@` before the URL's path belongs to the user name.
    let has_path = |url: &str| {
        url.split_once("://")
            .is_some_and(|(_, rest)| rest.contains('/'))
    };
    let is_npm = registry == PackageRegistry::Npm;
    let (address, reference) = match address.rsplit_once('@') {
        _ if is_npm => (address, fragment.trim_prefix('#')),
        Some((base, reference)) if has_path(base) => (base, reference),
        _ => (address, ""),
    };
    if reference.len() >= MIN_COMMIT_HASH_LENGTH
        && reference.bytes().all(|byte| byte.is_ascii_hexdigit())
    {
        return None;
    }

    let url = match address.split_once("git+") {
        Some((_, url)) => url.to_owned(),
        None if address.contains("://") || address.starts_with("git@") => address.to_owned(),
        None => format!("https://github.com/{}", address.trim_prefix("github:")),
    };
    let (separator, version_suffix) = if is_npm { ('#', "") } else { ('@', fragment) };
    Some(UnpinnedSpecifier {
        registry: PackageRegistry::Git,
        name: url,
        version_requirement: reference,
        version_prefix: format!("{address}{separator}"),
        version_suffix,
    })
}

fn parse_image(specifier: &str) -> Option<UnpinnedSpecifier<'_>> {
    // A colon before a slash introduces the registry's port, not a tag.
    let tag = match specifier.rsplit_once(':') {
        Some((_, tag)) if !tag.contains('/') => tag,
        _ => "",
    };
    if specifier.contains("@sha256:") || is_exact_version(tag, SEMVER_COMPONENTS) {
        return None;
    }
    let name = specifier.trim_suffix(tag).trim_suffix(':');
    Some(UnpinnedSpecifier::new(
        PackageRegistry::Container,
        name,
        "@",
        tag,
    ))
}

fn parse_python_package(specifier: &str) -> Option<UnpinnedSpecifier<'_>> {
    let name_length = specifier
        .find(['@', '=', '<', '>', '~', '!', ' '])
        .unwrap_or(specifier.len());
    let (name, constraint) = specifier.split_at(name_length);
    let trimmed_constraint = constraint.trim_start();
    let version = trimmed_constraint
        .strip_prefix('@')
        .or_else(|| trimmed_constraint.strip_prefix("=="));
    // A Python version may have any number of components, and may follow `===`.
    if version.is_some_and(|version| is_exact_version(version.trim_prefix('='), 1)) {
        return None;
    }

    // `pkg@latest` requests no range, whereas `pkg>=1` and `pkg==1.*` do.
    let is_range = version.is_none() || constraint.starts_with("==");
    let requirement = if is_range { constraint } else { "" };
    let separator = if constraint.starts_with('@') {
        "@"
    } else {
        "=="
    };
    Some(UnpinnedSpecifier::new(
        PackageRegistry::PyPi,
        name,
        separator,
        requirement,
    ))
}

fn parse_npm_package(specifier: &str) -> Option<UnpinnedSpecifier<'_>> {
    // A leading `@` introduces a scope, not a version.
    let (name, requirement) = match specifier.rsplit_once('@') {
        Some((name, requirement)) if !name.is_empty() => (name, requirement),
        _ => (specifier, ""),
    };
    if is_exact_version(requirement, SEMVER_COMPONENTS) {
        return None;
    }
    Some(UnpinnedSpecifier::new(
        PackageRegistry::Npm,
        name,
        "@",
        requirement,
    ))
}

/// Returns whether `version` starts with `component_count` numbers, and has no range operator.
fn is_exact_version(version: &str, component_count: usize) -> bool {
    let release = version
        .trim_prefix('v')
        .split(['-', '+'])
        .next()
        .unwrap_or("");
    let numeric_count = release
        .split('.')
        .take(component_count)
        .filter(|component| component.starts_with(|character: char| character.is_ascii_digit()))
        .count();
    numeric_count == component_count && !version.contains(['*', ' ', ',', '|'])
}
