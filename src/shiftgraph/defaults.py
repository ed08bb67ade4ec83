"""Defaults that the command's help shows. This module imports nothing, so that help is fast."""

DEFAULT_ENCODER = "vit_small_patch14_dinov2.lvd142m+texture"
DEFAULT_IMAGE_SIZE = 224
DEFAULT_METHOD = "prototype-graph"

# Method name -> "module:Class", relative to the package shiftgraph.methods.
METHODS = {
    "prototype-graph": "prototype:PrototypeGraph",
    "association-graph": "gradient.association_graph:AssociationGraph",
    "degaa": "gradient.degaa:DEGAA",
    "logistic": "linear:Logistic",
    "nearest-mean": "linear:NearestMean",
    "stl": "gradient.baselines:STL",
    "erm": "gradient.baselines:ERM",
    "pcgrad": "gradient.baselines:PCGrad",
    "weigh-losses": "gradient.baselines:WeighLosses",
    "mixup": "gradient.baselines:Mixup",
    "mixstyle": "gradient.baselines:MixStyle",
    "irm": "gradient.baselines:IRM",
}
