//! The work of a window's `select` that happens before its shards.

use std::sync::Arc;

use super::grouping::PaneGrouper;
use super::partial::PartialEvaluator;
use crate::execution::keyed::operator::InputPreparer;
use crate::execution::micro_batch::{OperatorContext, StageWatermarks};
use crate::record::Batch;

pub struct SelectPreparer {
    pub evaluator: Arc<PartialEvaluator>,
    /// Set for tumbling and sliding windows on event time, whose panes do not depend on other records.
    pub grouper: Option<PaneGrouper>,
}

impl InputPreparer for SelectPreparer {
    fn prepare_rows(
        &self,
        batch: &Arc<Batch>,
        context: &mut OperatorContext,
        watermarks: Option<&StageWatermarks>,
    ) -> anyhow::Result<Batch> {
        let groups = (self.grouper.as_ref().zip(watermarks))
            .map(|(grouper, watermarks)| grouper.find_groups(&batch.row_metadata, context.arena, watermarks));
        self.evaluator.evaluate_rows(batch, context, groups.as_ref())
    }
}
