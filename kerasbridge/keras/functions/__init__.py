"""`tf.*`, `K.*` and `keras.ops.*`: the operator nodes' functions, as a program calls them."""
