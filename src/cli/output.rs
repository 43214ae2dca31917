//! Where a command's output goes: standard output, or a file that appears whole or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, ErrorKind, Result};

/// Unlike `print!`, this does not panic when the reader has gone.
pub(super) fn print(text: impl std::fmt::Display) {
    let _ = write!(io::stdout(), "{text}");
}

pub(super) struct Output {
    target: Target,
    /// The reader of a pipe wanted no more, which is no failure.
    pub is_closed: bool,
}

enum Target {
    Stream(Box<dyn Write + Send>),
    Draft(NamedTempFile, PathBuf),
}

impl Output {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| -> io::Result<Target> {
            // A link is written through, and a device or pipe cannot be replaced.
            let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let existing = path.metadata().ok();
            if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
                return Ok(Target::Stream(Box::new(std::fs::File::create(path)?)));
            }
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(
                existing.map_or(std::os::unix::fs::PermissionsExt::from_mode(0o666), |existing| existing.permissions()),
            );
            Ok(Target::Draft(builder.prefix(".riffle-").tempfile_in(path.parent().unwrap_or(Path::new(".")))?, path))
        };
        let target = match path.filter(|path| *path != Path::new("-")) {
            Some(path) => open(path).map_err(|error| {
                ErrorKind::BadRequest.error(format_args!("cannot write {}: {}", path.display(), error.kind()))
            })?,
            None => Target::Stream(Box::new(io::stdout())),
        };
        Ok(Self { target, is_closed: false })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.target {
            Target::Stream(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
            Target::Draft(draft, _) => draft.write_all(bytes),
        };
        self.is_closed = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        written.map_err(unwritten)
    }

    pub fn finish(self) -> Result<()> {
        let Target::Draft(draft, path) = self.target else { return Ok(()) };
        draft.as_file().sync_all().map_err(unwritten)?;
        draft.persist(path).map(drop).map_err(|refusal| unwritten(refusal.error))
    }
}

pub(super) fn unwritten(error: io::Error) -> Error {
    ErrorKind::Execution.error(format_args!("cannot write the output: {error}"))
}
