//! Writes the man pages and shell completions, for the packages.

use super::arguments::Cli;
use crate::commands::error::CommandError;
use crate::sys::dir::FileError;
use clap::CommandFactory;
use clap_complete::Shell;
use std::path::Path;

pub fn run(folder: &Path) -> Result<u8, CommandError> {
    let (pages, completions) = (folder.join("man"), folder.join("completions"));
    for folder in [&pages, &completions] {
        std::fs::create_dir_all(folder).map_err(FileError::at("make", folder))?;
    }
    clap_mangen::generate_to(Cli::command(), &pages).map_err(FileError::at("write to", &pages))?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "gpulock", &completions)
            .map_err(FileError::at("write to", &completions))?;
    }
    Ok(0)
}
