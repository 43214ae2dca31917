//! Child processes that end with the test.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

pub struct Process {
    child: Child,
    /// It stops by itself when its input closes, and must be let to, so that it can clean up.
    watches_input: bool,
}

impl Process {
    /// Returns with the first word of its output that follows `marker`.
    pub fn start(command: &mut Command, marker: &str) -> (Self, String) {
        let (output, both) = std::io::pipe().unwrap();
        let child = command.stdout(both.try_clone().unwrap()).stderr(both).spawn().unwrap();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (process, line) = (Self { child, watches_input: false }, first_line_with(output, marker));
        (process, line.split_once(marker).unwrap().1.split_whitespace().next().unwrap().to_owned())
    }

    /// A server of its own, and the URLs of its new databases.
    pub fn postgres(databases: &[&str]) -> (Self, Vec<String>) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/harness/python"));
        command
            .args(["test", "-m", "harness.lend_postgres"])
            .args(databases)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Self { child: command.spawn().unwrap(), watches_input: true };
        let urls = first_line_with(process.child.stdout.take().unwrap(), "postgres://");
        (process, urls.split_whitespace().map(str::to_owned).collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.watches_input {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}

/// Goes on reading afterwards, so that the process never blocks on its output.
fn first_line_with(output: impl Read + Send + 'static, marker: &str) -> String {
    let (mut lines, mut seen) = (BufReader::new(output).lines().map_while(Result::ok), Vec::new());
    let found = lines.by_ref().inspect(|line| seen.push(line.clone())).find(|line| line.contains(marker));
    std::thread::spawn(move || lines.count());
    found.unwrap_or_else(|| panic!("the process ended without printing {marker:?}: {seen:#?}"))
}
