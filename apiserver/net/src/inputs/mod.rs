//! What an administrator gives a server: flags, and the files that they name.

pub mod command_line;
pub mod files;
