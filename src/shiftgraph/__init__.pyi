from .errors import ShiftgraphError as ShiftgraphError
from .methods.base import Method as Method
from .methods.gradient.association_graph import AssociationGraph as AssociationGraph
from .methods.gradient.degaa import DEGAA as DEGAA
from .methods.prototype import PrototypeGraph as PrototypeGraph
from .model.cross_validation import crossval as crossval
from .model.embedding import embed as embed
from .model.fitting import fit as fit
from .model.inspection import inspect as inspect
from .model.label_issues import doubtful_labels as doubtful_labels
from .model.model import Model as Model
from .model.model import load as load
from .model.sharing import share as share
from .onnx_export import export_onnx as export_onnx
from .report import write_report as write_report

__version__: str
