//! The `pumice` command as a user meets it: arguments and files in, text, files and a status out.

#![cfg(feature = "cli")]

mod arrays;
mod failures;
mod images;
mod inspect;
mod limits;
mod precision;
mod run;
mod support;
mod test;
mod text;
