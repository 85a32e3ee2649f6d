//! `wrap`: generates, serves, checks and scores wrappers. A *wrapper* exposes the commands of a
//! command-line program as MCP tools, and a *wrapper file* describes one that toolkeel serves.

mod check;
mod discovery;
mod generate;
mod score;

use std::path::Path;

use self::discovery::{get_program_timeout, read_wrapper};
pub use self::{
    check::{WrapperCheckOptions, check_wrapper},
    generate::{GenerateOptions, generate_wrapper},
    score::{ScoreReport, score_wrapper},
};
use crate::{context::Context, error::Error, runtime::run_interruptibly};

/// Serves the wrapper file at `path` as an MCP server on stdio, until the client disconnects.
pub fn serve_wrapper(context: &Context, path: &Path) -> Result<(), Error> {
    let wrapper = read_wrapper(path)?;
    let timeout = get_program_timeout(context);
    run_interruptibly(toolkeel_wrap::serve(
        wrapper,
        timeout,
        context.secrets.clone(),
    ))?;
    Ok(())
}
