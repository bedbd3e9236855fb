method: DiffSED  # the system's name in reports
sample_rate: 16000  # fitted: the audio is sampled at 8000 Hz or less
window_seconds: 2.56  # fitted: most recordings last 2.56 s or less
hop_seconds: 0.04  # fitted: half a frame
frame_seconds: 0.08  # fitted: the median event lasts 0.8 s
level: sustained  # how a window's loudness is normalised: as the front end was published, or by its sustained level, which a click cannot move
front_end: [plain]  # fitted: --encoder none
remove_background: false  # fitted: high hum usually lasts 0.8 s
encoder: conv  # turns audio into frames
conv_channels: 16  # channels of the first convolution
encoder_dropout: 0.1  # dropout in the encoder
context: relative  # the network over those frames
context_layers: 1  # depth of the context network
width: 128  # width of the context network and the decoder
shift_seconds: 3.0  # deviation of the circular shift
warp: 0.03  # largest frequency warp, as a share of the bands
filter_gain: 0.2  # largest offset, in the front end's units
mixup_beta: [1.0, 1.0]  # Beta's two parameters
batch: [train=15]  # the global batch: SET=CLIPS, or SET:segments=CLIPS for trimmed segments
noise_clips: 1  # generated clips without events, added to each batch
optimiser: muon  # muon takes the matrices, AdamW the rest; sgd has Nesterov momentum 0.9
weight_decay: 0.05  # decoupled, as in AdamW; sgd adds it to the gradient
clip_norm: 1.0  # largest gradient norm; 0 for no limit
warmup: 0.05  # the rate rises until here
decay_from: 0.05  # the rate falls from here
pooled_weight: 0.1  # of the pooled frame scores
tagging_weight: 0.1  # of the tagging head
tag_strong_clips: true  # strong clips give tags even beside weak ones
select_by: [psds1, event_f1]  # metrics whose sum selects it
checkpoint_steps: 200  # steps between checkpoints
log_steps: 100  # steps between lines of the log
decoder: diffsed  # outputs whole events
decoder_layers: 3  # depth of the decoder
num_queries: 20  # fitted: 95% of the windows with events have 2 or fewer
span_guided: true  # aid: each query reads and refines a span of the audio
frame_head: linear  # scores frames, and pools them into clip scores
match_repeats: 3  # aid: queries matched to each event
quality_targets: true  # aid: a query's class target is its IoU
pure_noise_rate: 0.5  # aid: share of clips trained at t = 999
set_weight: 0.1  # of the decoder's set loss
