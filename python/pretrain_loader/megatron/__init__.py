"""The loader under Megatron-LM. Launch with `--dataloader-type external`.

    pretrain(config, provider(), ModelType.encoder_or_decoder, forward_step)

The data, the sizes and the seed come from Megatron's own flags.
"""

from ._provider import provider

__all__ = ["provider"]
