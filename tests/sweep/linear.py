from torch import nn


class Linear(nn.Sequential):
    """Learns digits in a moment, unless `fault` says how it fails."""

    def __init__(self, classes=10, fault="none"):
        super().__init__(nn.Flatten(), nn.Linear(784, classes))
        self.fault = fault

    def forward(self, images):
        logits = super().forward(images)
        if self.fault == "collapse":
            return 0 * logits
        if self.training and self.fault == "memory":
            logits.new_empty(2**58)
        return logits / 0 if self.training and self.fault == "diverge" else logits
