use super::Fallible;
use super::types::Column;

impl Column {
    pub(crate) const EMPTY: Self = Self { data: Vec::new(), ends: Vec::new() };

    #[inline(always)]
    pub(super) fn with_capacity(cells: usize, bytes: usize) -> Self {
        Self { data: Vec::with_capacity(bytes), ends: Vec::with_capacity(cells) }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline(always)]
    pub(crate) fn cell(&self, index: usize) -> &[u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.data[start as usize..self.ends[index] as usize]
    }

    /// Adds the cell that `write` appends, or nothing if it fails.
    #[inline(always)]
    pub(super) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Fallible) -> Fallible {
        let start = self.data.len();
        write(&mut self.data).inspect_err(|_| self.data.truncate(start))?;
        self.end_cell();
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn end_cell(&mut self) {
        self.ends.push(self.data.len() as u32);
    }

    /// Adds empty cells until there are `len`.
    pub(super) fn pad(&mut self, len: usize) {
        self.ends.resize(len, self.data.len() as u32);
    }
}
