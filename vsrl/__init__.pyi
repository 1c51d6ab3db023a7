# The public names. lazy_loader reads this file, and imports each on first use.
from .api import Prediction as Prediction
from .api import evaluate as evaluate
from .api import predict as predict
from .api import score as score
from .api import train as train
from .crf.frames import FrameCRF as FrameCRF
from .crf.model import load_model as load_model
from .crf.multilabel import MultiLabelCRF as MultiLabelCRF
from .data.spaces import FrameSpace as FrameSpace
from .data.spaces import LabelSpace as LabelSpace
