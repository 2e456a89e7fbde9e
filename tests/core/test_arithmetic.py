from torch.backends import cuda, cudnn

from speechgrade.core.arithmetic import full_precision


def test_full_precision_lasts_until_the_last_user_goes_and_then_the_settings_return():
    first, second = full_precision(), full_precision()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert (cudnn.conv.fp32_precision, cudnn.deterministic, cuda.cudnn_sdp_enabled()) == ("ieee", True, False)
    assert (cudnn.conv.fp32_precision, cudnn.deterministic, cuda.cudnn_sdp_enabled()) == ("tf32", False, True)
