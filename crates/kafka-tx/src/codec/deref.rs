//! `Deref` for the wrappers that say how a value is encoded or where it comes from.

/// Implements `Deref` and `DerefMut` for tuple structs with one type parameter, `T`.
macro_rules! deref {
    ($($wrapper:ident to $inner:ty),*) => {$(
        impl<T> std::ops::Deref for $wrapper<T> {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl<T> std::ops::DerefMut for $wrapper<T> {
            fn deref_mut(&mut self) -> &mut $inner {
                &mut self.0
            }
        }
    )*};
}
pub(crate) use deref;
