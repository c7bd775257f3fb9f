"""Run NeuronBlocks projects, by translating their configs. Only the command line imports this."""
