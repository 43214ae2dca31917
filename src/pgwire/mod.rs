//! x
pub(crate) struct Port;
impl Port {
    pub fn new(
        _: crate::Broker,
        _: std::sync::Arc<crate::access::Users>,
        _: crate::listen::Shutdown,
    ) -> crate::Result<Self> {
        Ok(Self)
    }
    pub async fn serve(self, _: crate::listen::Listener) {}
}
