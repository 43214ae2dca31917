//! Shows on a terminal which rows are being studied.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::audit::Progress;

pub(super) struct Spinner(ProgressBar);

impl Spinner {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {human_pos} rows, reading {wide_msg}");
        let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }
}

impl Progress for Spinner {
    fn begin(&self, what: &str) {
        self.0.set_message(what.replace(char::is_control, " "));
    }

    fn advance(&self, rows: u64) {
        self.0.inc(rows);
    }
}
