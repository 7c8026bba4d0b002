"""`local:MODEL`: quantised models on llama.cpp, in this process. It needs no torch."""
