//! `riffle init`: the settings that the catalogs and the rows suggest, each with its evidence.

use super::{Auditor, Progress, layout, naming};
use crate::broker::Finding;
use crate::error::fail;
use crate::{Broker, Result, Settings};

pub(crate) struct Proposal {
    pub evidence: String,
    pub lines: Vec<(String, String)>,
    /// If not, it is only a guess.
    pub is_proved: bool,
}

impl Proposal {
    pub(super) fn new(evidence: String, key: String, value: impl ToString, is_proved: bool) -> Self {
        Self { evidence, lines: vec![(key, value.to_string())], is_proved }
    }
}

pub(crate) async fn propose(settings: &Settings, is_sample: bool, progress: &dyn Progress) -> Result<Vec<Proposal>> {
    let (mut settings, mut proposals) = (settings.clone(), Vec::new());
    progress.begin("the catalogs");
    let broker = Broker::new(&settings).await?;
    if let Some(Finding::Problem(problem)) =
        broker.greet_shards().await.into_iter().find(|finding| matches!(finding, Finding::Problem(_)))
    {
        fail!(Unavailable, "{problem}");
    }
    adopt(naming::tenant_schemas(&broker).await?, &mut settings, &mut proposals)?;
    adopt(naming::numbered_tables(&Broker::new(&settings).await?).await?, &mut settings, &mut proposals)?;
    proposals.extend(layout::propose(&Auditor::new(&settings, is_sample, progress).await?).await?);
    Ok(proposals)
}

/// What is found next depends on these.
fn adopt(found: Vec<Proposal>, settings: &mut Settings, proposals: &mut Vec<Proposal>) -> Result<()> {
    for (key, value) in found.iter().filter(|proposal| proposal.is_proved).flat_map(|proposal| &proposal.lines) {
        settings.set_literal(key, value)?;
    }
    proposals.extend(found);
    Ok(())
}
