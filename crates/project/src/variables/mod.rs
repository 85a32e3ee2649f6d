//! Configuration values that contain variables, such as `Bearer ${TOKEN}`.
//!
//! A [`VariableSyntax`] parses text into a [`Template`] by the rules of one client. An [`Expander`]
//! substitutes the values later, when the server is actually needed.

pub(crate) mod env_file;
mod expander;
mod syntax;
mod template;

pub(crate) use self::{
    expander::Expander,
    syntax::{VariableSyntax, resolve_path},
    template::Template,
};
